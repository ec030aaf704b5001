"""Writes the files of table.toml: with an Id, columns in two orders, a True and stray quotes."""

from pathlib import Path

rows = [f"{i},{i % 3},{i % 4},{i % 2},note\n" for i in range(12)]
Path("table-0.csv").write_text("".join(["Id,a,b,y,c\n", *rows, "12,True,1,1,note\n"]))
rows[2:4] = ['2,1,1,0,"open\n', '3,1,2,1,shut"\n']
Path("table-1.csv").write_text("".join(["Id,b,a,y,c\n", *rows]))
