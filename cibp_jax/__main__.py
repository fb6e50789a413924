from cibp_jax.cli.main import main

main()
