from lateshard.cli.main import main

main()
