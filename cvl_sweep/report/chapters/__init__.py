"""What a report holds, in order, before it is rendered as a page or exported."""
