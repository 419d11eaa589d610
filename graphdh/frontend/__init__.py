"""The only code that touches private parts of pystencils and lbmpy."""
