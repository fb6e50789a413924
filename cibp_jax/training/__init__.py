"""The pieces that methods are made of. `supervised.supervised` puts them together."""
