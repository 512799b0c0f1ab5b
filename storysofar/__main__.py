from storysofar.cli import main

main(prog_name="storysofar")
