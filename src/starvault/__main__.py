from starvault.cli import main

main()
