"""Fragments: arrays that the threads of a block, a warpgroup or a warp hold between them."""
