from sfdi_dist.cli import main

main()
