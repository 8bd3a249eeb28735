"""Set matching: choosing several sites for one parallel job."""
