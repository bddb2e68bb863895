"""A reader for each kind of image file. Each checks sizes before it decodes anything."""
