"""The intermediate representation: plain data that never imports pystencils."""
