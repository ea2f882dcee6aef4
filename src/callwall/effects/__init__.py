"""What a call does. A tool is described once (`tools.py`), and each call is read into effects (`reading.py`)."""
