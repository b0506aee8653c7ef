"""The running job: each rank's service, and rank 0's threads that drive them."""
