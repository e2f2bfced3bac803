from simrl.cli.main import main

main()
