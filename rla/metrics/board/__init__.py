"""What the methods of `BoardWriter` put into an event. Imported on first use: it needs numpy, Pillow and the protos."""
