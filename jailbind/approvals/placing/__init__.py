"""The one routine that changes the workspace. Start reading at `transaction`."""
