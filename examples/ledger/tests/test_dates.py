import unittest
from datetime import date

from ledger.dates import quarter


class Quarter(unittest.TestCase):
    def test_each_quarter_has_three_months(self):
        quarters = [quarter(date(2026, month, 1)) for month in range(1, 13)]
        self.assertEqual(quarters, [1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4])
