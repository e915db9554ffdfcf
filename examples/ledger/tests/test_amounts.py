import unittest

from ledger.amounts import parse_cents


class ParseCents(unittest.TestCase):
    def test_a_plain_amount_becomes_cents(self):
        self.assertEqual(parse_cents("19.99"), 1999)

    def test_thousands_may_be_separated_by_commas(self):
        self.assertEqual(parse_cents("1,250.00"), 125000)
