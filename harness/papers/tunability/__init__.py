"""The tunability study on NASA's C-MAPSS engines."""
