// Each struct is the twin of the class of the same name in gpulin/losses, and has
//   coupled                  as in Python;
//   evaluate(row, example)   which writes the row's slopes and returns its value to the whole team.
#pragma once
#include "losses/hinge.cuh"
#include "losses/one_vs_all.cuh"
#include "losses/quadratic.cuh"
#include "losses/softmax.cuh"
