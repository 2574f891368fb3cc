"""The journal as a web page: what needs a person, beside a timeline."""
