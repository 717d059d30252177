from sparsetext.cli import main

main()
