"""What each format of document says: its text, its title and its outline."""
