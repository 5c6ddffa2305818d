"""The one path from an image to a verdict, under every command. Start reading at `run`."""
