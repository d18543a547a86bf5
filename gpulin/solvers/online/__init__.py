"""Methods that step after each batch of rows: SGD and the perceptron."""
