"""A reader for each format. They run only in the child process, which imports just the one that its file needs."""
