"""A regular package, or the one named `tests` that a dependency installs would be imported in its place."""
