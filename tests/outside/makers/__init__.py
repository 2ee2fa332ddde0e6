"""The scripts that make the vectors. They never import detectpp. See ../README.md."""
