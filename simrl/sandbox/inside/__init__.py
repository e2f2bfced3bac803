"""The programs that run inside the sandbox. They see only this folder and the standard library."""
