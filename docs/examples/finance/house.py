import csv
from pathlib import Path


def to_euros(amount, currency):
    rates = dict(csv.reader(Path("/shared/rates.csv").read_text().splitlines()))
    return round(amount * float(rates[currency]), 2)
