"""Pure functions from shapes and a card's limits to launches. Every tuned number is here.

The numbers come from arithmetic on an H100, not from measurement. Its 132 multiprocessors each
receive about 13 bytes a clock and issue 4 warp instructions a clock, so reading one byte of X pays
for 0.3 instructions.
"""
