-- The bank's total, the accounts that disagree with the ledger, and how many transfers there have been.
SELECT coalesce(sum(balance), 0), count(*) FILTER (WHERE balance IS DISTINCT FROM entered), coalesce(sum(version), 0)
FROM accounts
FULL JOIN (SELECT account AS id, sum(amount) AS entered FROM ledger GROUP BY account) entries USING (id)
