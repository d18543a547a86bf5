"""F and its derivatives as functions of one flat vector, summed over shards."""
