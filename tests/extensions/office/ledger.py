"""A small ledger, and formulas on it with their results as plain Python works them out."""

import datetime as dt
import math
import statistics
from decimal import ROUND_HALF_UP, Decimal

import openpyxl
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.worksheet.formula import ArrayFormula
from openpyxl.worksheet.table import Table

REGION = ["North", "South", "north", "East", "South", "North", "East", "West"]
UNITS = [4, 11, 3, 7, 23, 2, -5, 10]
PRICE = [2.5, 0.4, 18, 9.25, 0.1, 31, 12.75, 2.675]
DAYS = [dt.date(2024, 1, 31) + dt.timedelta(17 * n) for n in range(8)]
CODES = [f"INV-{n:03}" for n in range(101, 109)]
AMOUNT = [units * price for units, price in zip(UNITS, PRICE, strict=True)]
FLOWS = [-1000, 300, 420, 680]
HIDDEN_ROW = 4
R, U, P, D, C, A = (f"Data!{column}2:{column}9" for column in "ABCDEF")


def serial(day):
    return (day - dt.date(1899, 12, 30)).days


def of(region, values):
    return [value for name, value in zip(REGION, values, strict=True) if name.lower() == region]


def half_up(text, places):
    return float(Decimal(text).quantize(Decimal(10) ** -places, ROUND_HALF_UP))


def root(function):
    low, high = 0.0001, 10
    for _ in range(100):
        middle = (low + high) / 2
        low, high = (middle, high) if function(middle) > 0 else (low, middle)
    return low


def worth(rate, periods):
    return sum(flow / (1 + rate) ** period for flow, period in zip(FLOWS, periods, strict=True))


YEARS = [(day - DAYS[0]).days / 365 for day in DAYS[::2]]
PAYMENT = 10_000 * 0.005 / (1 - 1.005**-36)
TOTAL = sum(AMOUNT)

# A formula in braces is an array formula.
FORMULAS = {
    "Data!B2*Data!C2": 10,
    "-2^2": 4,
    "2^3^2": 64,
    "50%*8": 4,
    '"3"+4': 7,
    "TRUE+TRUE": 2,
    "Data!Z99+1": 1,
    "0.1+0.2=0.3": True,
    '"a"="A"': True,
    '1&""': "1",
    '0.1+0.2&""': "0.3",
    '1/3&""': "0.333333333333333",
    "IF(Data!F6=2.3,1,0)": 1,
    f"COUNTIF({A},2.3)": 1,
    "Data!F6-2.3": 0,
    '"n="&2.5': "n=2.5",
    "Data!F2*vat": 1.9,
    "SUM(amounts)": TOTAL,
    f"SUM({A})": TOTAL,
    "SUM(Data!F:F)": TOTAL,
    "SUM(Sales[amount])": TOTAL,
    'SUMIF(Sales[region],"East",Sales[units])': 2,
    "ROWS(Sales[])": 8,
    "SUM(Sales[[units]:[price]])": sum(UNITS) + sum(PRICE),
    "COUNTA(Sales[[#All],[code]])": 9,
    "Sales[[#Headers],[price]]": "price",
    "SUM(Jan:Feb!A1)": 3,
    "'Cash flow'!A2/'Cash flow'!A1": -0.3,
    f"AVERAGE({U})": statistics.mean(UNITS),
    f"MEDIAN({P})": statistics.median(PRICE),
    f"MAX({A})-MIN({A})": max(AMOUNT) - min(AMOUNT),
    "COUNT(Data!A1:F9)": 32,
    "COUNTA(Data!A:A)": 9,
    "COUNTBLANK(Data!A8:A12)": 3,
    f"STDEV({U})": statistics.stdev(UNITS),
    f"STDEV.P({U})": statistics.pstdev(UNITS),
    f"VAR.S({P})": statistics.variance(PRICE),
    f"CORREL({U},{P})": statistics.correlation(UNITS, PRICE),
    f"SLOPE({U},{P})": statistics.linear_regression(PRICE, UNITS).slope,
    f"QUARTILE({U},1)": statistics.quantiles(UNITS, method="inclusive")[0],
    f"PERCENTILE.INC({U},0.9)": statistics.quantiles(UNITS, n=10, method="inclusive")[8],
    f"LARGE({U},2)": 11,
    f"SMALL({U},2)": 2,
    f"RANK(Data!B2,{U})": 5,
    f"PRODUCT({U})": math.prod(UNITS),
    f"SUBTOTAL(9,{U})": sum(UNITS),
    f"SUBTOTAL(109,{U})": sum(UNITS) - UNITS[HIDDEN_ROW - 2],
    f"AGGREGATE(9,5,{U})": sum(UNITS) - UNITS[HIDDEN_ROW - 2],
    f'SUMIF({R},"North",{A})': sum(of("north", AMOUNT)),
    f'SUMIF({R},"North",{A})/SUM({A})': sum(of("north", AMOUNT)) / TOTAL,
    f'SUMIF({R},"*th",{U})': 43,
    f'SUMIF({U},">5")': 51,
    f'SUMIF({R},"<>South",{U})': 21,
    f'SUMIFS({A},{R},"South",{U},">20")': AMOUNT[4],
    f'SUMIFS({U},{D},">="&DATE(2024,3,1),{D},"<"&DATE(2024,4,1))': 10,
    f'COUNTIF({R},"north")': 3,
    f'COUNTIF({C},"INV-10?")': 8,
    f'COUNTIFS({R},"East",{U},"<0")': 1,
    f'AVERAGEIF({R},"South",{U})': 17,
    f'AVERAGEIFS({U},{R},"North",{P},">10")': 2.5,
    f'MAXIFS({U},{R},"North")': 4,
    f'MINIFS({U},{R},"East")': -5,
    f"SUMPRODUCT({U},{P})": TOTAL,
    f'SUMPRODUCT(({R}="South")*{A})': sum(of("south", AMOUNT)),
    f"SUMPRODUCT(--({U}>5))": 4,
    f"SUMPRODUCT((MONTH({D})=3)*{U})": 10,
    f"SUMPRODUCT(ABS({U}))": 65,
    f"SUMPRODUCT(LEN({R}))": sum(map(len, REGION)),
    f"SUMPRODUCT(ROUND({P},0))": 3 + 0 + 18 + 9 + 0 + 31 + 13 + 3,
    f'SUMPRODUCT(--(LEFT({R},1)="S"))': 2,
    f"SUMPRODUCT(1/COUNTIF({R},{R}))": 4,
    f"{{SUM({U}*{P})}}": TOTAL,
    f'{{MAX(IF({R}="South",{U}))}}': 23,
    f'{{INDEX({C},MATCH(1,({R}="East")*({U}<0),0))}}': "INV-107",
    'VLOOKUP("East",Data!A2:F9,3,FALSE)': 9.25,
    'VLOOKUP("south",Data!A:F,5,0)': "INV-102",
    "VLOOKUP(DATE(2024,3,10),Data!D2:E9,2)": "INV-103",
    'HLOOKUP("price",Data!A1:F9,3,FALSE)': 0.4,
    f'INDEX({A},MATCH("INV-104",{C},0))': AMOUNT[3],
    "INDEX(Data!A2:F9,2,2)": 11,
    f"MATCH(MAX({U}),{U},0)": 5,
    f'XLOOKUP("INV-106",{C},{P})': 31,
    f'XLOOKUP("none",{C},{P},"missing")': "missing",
    f'XLOOKUP("North",{R},{U},,0,-1)': 2,
    f"LOOKUP(DATE(2024,4,1),{D},{C})": "INV-104",
    'IFERROR(VLOOKUP("none",Data!A2:F9,2,FALSE),0)': 0,
    f'IFNA(MATCH("none",{R},0),"no")': "no",
    "SUM(OFFSET(Data!B2,1,0,3,1))": 21,
    'INDIRECT("Data!B"&3)': 11,
    'CHOOSE(2,"a","b")': "b",
    'IF(Data!B8<0,"credit","sale")': "credit",
    'IF(Data!Z99="","",1)': "",
    'IFS(Data!B2>10,"A",Data!B2>3,"B",TRUE,"C")': "B",
    'SWITCH(Data!A3,"North",1,"South",2,0)': 2,
    "AND(Data!B2>0,OR(Data!B8>0,NOT(FALSE)))": True,
    "ISNUMBER(Data!A2)": False,
    f'IF(ABS(SUM({A})-SUMPRODUCT({U},{P}))<0.005,"OK","CHECK")': "OK",
    "LET(net,Data!F2,net*1.19)": 11.9,
    "ROUND(Data!C9,2)": half_up("2.675", 2),
    "ROUND(1.005,2)": half_up("1.005", 2),
    "ROUND(-2.5,0)": -3,
    "ROUND(1250,-2)": 1300,
    "ROUNDUP(0.1+0.2,1)": 0.3,
    "ROUNDDOWN(4.35*100,0)": 435,
    "INT(-2.5)": -3,
    "TRUNC(-2.57,1)": -2.5,
    "MOD(-7,3)": 2,
    "MROUND(17,5)": 15,
    "CEILING(2.31,0.05)": 2.35,
    "FLOOR(2.39,0.05)": 2.35,
    "SQRT(2)*LN(10)+EXP(1)": math.sqrt(2) * math.log(10) + math.e,
    "(1500/1000)^(1/3)-1": 1.5 ** (1 / 3) - 1,
    "PMT(0.06/12,36,-10000)": PAYMENT,
    "IPMT(0.005,2,36,-10000)": (10_000 * 1.005 - PAYMENT) * 0.005,
    "PPMT(0.005,1,36,-10000)": PAYMENT - 50,
    "FV(0.05,10,-100)": 100 * (1.05**10 - 1) / 0.05,
    "PV(0.05,10,-100)": 100 * (1 - 1.05**-10) / 0.05,
    "NPER(0.01,-100,1000)": -math.log(0.9) / math.log(1.01),
    "RATE(10,-150,1000)": root(lambda rate: 150 * (1 - (1 + rate) ** -10) / rate - 1000),
    "NPV(0.1,'Cash flow'!A1:A4)": worth(0.1, range(1, 5)),
    "IRR('Cash flow'!A1:A4)": root(lambda rate: worth(rate, range(4))),
    "XNPV(0.1,'Cash flow'!A1:A4,'Cash flow'!B1:B4)": worth(0.1, YEARS),
    "XIRR('Cash flow'!A1:A4,'Cash flow'!B1:B4)": root(lambda rate: worth(rate, YEARS)),
    "SLN(1000,100,9)": 100,
    "DATE(2024,14,1)": serial(dt.date(2025, 2, 1)),
    "EOMONTH(Data!D2,1)": serial(dt.date(2024, 2, 29)),
    "EDATE(Data!D2,13)": serial(dt.date(2025, 2, 28)),
    "Data!D9-Data!D2": 119,
    "YEAR(Data!D3)*100+MONTH(Data!D3)": 202402,
    "WEEKDAY(Data!D2,2)": DAYS[0].isoweekday(),
    "ISOWEEKNUM(Data!D9)": DAYS[7].isocalendar().week,
    "NETWORKDAYS(Data!D2,Data!D3)": 13,
    "WORKDAY(Data!D2,3)": serial(dt.date(2024, 2, 5)),
    'DATEDIF(Data!D2,Data!D9,"m")': 3,
    "DAYS(Data!D3,Data!D2)": 17,
    "YEARFRAC(DATE(2024,1,15),DATE(2024,7,15))": 0.5,
    '"Q"&ROUNDUP(MONTH(Data!D9)/3,0)': "Q2",
    'TEXT(Data!D2,"yyyy-mm")': "2024-01",
    'TEXT(Data!D2,"mmm d, yyyy")': "Jan 31, 2024",
    'TEXT(1234567.891,"#,##0.00")': "1,234,567.89",
    'TEXT(0.256,"0.0%")': "25.6%",
    'TEXT(-5,"0;(0)")': "(5)",
    'Data!A2&" <&> "&Data!B2': "North <&> 4",
    "CONCAT(Data!A2:A3)": "NorthSouth",
    'TEXTJOIN(", ",TRUE,Data!A2:A3)': "North, South",
    "VALUE(RIGHT(Data!E2,3))": 101,
    'MID(Data!E2,FIND("-",Data!E2)+1,2)': "10",
    'SUBSTITUTE(UPPER(TRIM("  a  b "))," ","_")': "A_B",
    'PROPER("łódź city")': "Łódź City",
    'LEN("Łódź")': 4,
    "Data!B2/Data!Z99": "#DIV/0!",
    'VLOOKUP("none",Data!A2:F9,2,FALSE)': "#N/A",
    "Data!A2*2": "#VALUE!",
    # Outside an array formula, these meet no cell of their ranges in their own row.
    f"SUM({U}*{P})": "#VALUE!",
    f'MAX(IF({R}="South",{U}))': "#VALUE!",
}


def write(path):
    """The formulas stand in column A of the first sheet, in order."""
    book = openpyxl.Workbook()
    for row, text in enumerate(FORMULAS, 1):
        is_array = text.startswith("{")
        formula = ArrayFormula(f"A{row}", f"={text[1:-1]}") if is_array else f"={text}"
        book.active[f"A{row}"] = formula
    data = book.create_sheet("Data")
    data.append(["region", "units", "price", "day", "code", "amount"])
    for row, values in enumerate(zip(REGION, UNITS, PRICE, DAYS, CODES, strict=True), 2):
        amount = f"=B{row}*C{row}" if row > 3 else f"=Sales[[#This Row],[units]]*C{row}"
        data.append([*values, amount])
    data.row_dimensions[HIDDEN_ROW].hidden = True
    data.add_table(Table(displayName="Sales", ref="A1:F9"))
    flows = book.create_sheet("Cash flow")
    for values in zip(FLOWS, DAYS[::2], strict=True):
        flows.append(values)
    book.create_sheet("Jan")["A1"], book.create_sheet("Feb")["A1"] = 1, 2
    book.defined_names["vat"] = DefinedName("vat", attr_text="0.19")
    book.defined_names["amounts"] = DefinedName("amounts", attr_text="Data!$F$2:$F$9")
    book.save(path)
