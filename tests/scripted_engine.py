"""A GTP engine that follows one game as Black and another as White.

usage: scripted_engine.py "MOVES AS BLACK" "MOVES AS WHITE" [DEAD]
The moves die and hang do just that, and pass/b1 is a pass, or b1 when told to clean up.
DEAD is the stones that it calls dead at the end.
"""

import sys
import time

ply = 0
for line in sys.stdin:
    command, *arguments = line.split()
    reply = ""
    if command == "clear_board":
        ply = 0
    if command == "known_command":
        reply = str("/" in sys.argv[1] + sys.argv[2]).lower()
    if command == "final_status_list":
        reply = "".join(sys.argv[3:])
    if "genmove" in command:
        script = sys.argv[1 if arguments[0] == "black" else 2].split()
        reply = script[ply].split("/")[-("cleanup" in command)]
        if reply == "die":
            sys.exit(1)
        if reply == "hang":
            time.sleep(60)
    ply += command == "play" or "genmove" in command
    print(f"= {reply}\r\n\r", flush=True)
