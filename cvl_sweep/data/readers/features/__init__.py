"""Region features in other programs' layouts, streamed into the project's own."""
