"""What an episode earned, read from state and never from claims."""
