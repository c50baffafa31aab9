"""Result files, HTML reports and charts."""
