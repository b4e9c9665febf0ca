"""The gaps that training hides cells under: real ones, or a DCGAN's. True means missing."""
