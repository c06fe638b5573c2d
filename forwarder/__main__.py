from forwarder.cli.main import main

main()
