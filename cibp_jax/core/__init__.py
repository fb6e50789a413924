"""The maths, as pure functions that work under jit, vmap, grad and pmap."""
