from passerby.cli.main import main

main()
