"""A stand-in for adb. The phone is a folder, and its shell is this machine's."""

import os
import shutil
import subprocess
import sys

phone, words = os.environ["PHONE"], sys.argv[1:]
attached = "" if os.access(f"{phone}/unplugged", os.F_OK) else os.environ["ATTACHED"]
if words == ["devices"]:
    print(f"* daemon started successfully\nList of devices attached\n{attached}\n")
    sys.exit()
_, serial, verb, *words = words
if f"{serial}\tdevice" not in attached:
    sys.exit(f"adb: device '{serial}' not found")
words = [word.replace("/data/local/tmp", f"{phone}/tmp") for word in words]
if verb != "shell":
    shutil.copyfile(*words)
    sys.exit()
GETPROP = """getprop() { case $1 in
  *abilist) echo "$ABIS";; *model) echo "Pixel 8";; *manufacturer) echo Google;; *) echo 15;;
esac; }
"""
sys.exit(subprocess.run(["sh", "-c", GETPROP + " ".join(words)]).returncode)
