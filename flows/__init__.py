"""What runs when: Prefect flows, their schedule and the command line."""
