"""Small networks that give a distribution, or the probabilities of classes, from a few inputs."""
