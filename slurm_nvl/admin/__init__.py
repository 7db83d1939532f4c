"""What runs on the controller: one loop, with a module for each duty."""
