"""What an export measured, as records and as a page."""
