"""Reading users' files: tables, arrays, images, text and work values."""
