"""The only code that knows pystencils and lbmpy."""
