"""The ledger of people: one privacy budget for each person, which every run draws on.

All that happens inside one `with open_ledger()` is one transaction. It is on the disk when the block ends,
and an exception or a crash undoes the whole of it. So reserve before touching anyone's data:

    with open_ledger() as ledger:
        people = ledger.identify(roster)  # `fedvox.runs.identities.roster_of` makes one from a manifest.
        people = people[~people.withdrawn]
        charge = Charge(key, spends, epsilon=8, delta=1e-5)
        ledger.check([(charge, people)])  # or OverBudgetError
        ledger.record(charge, people)

| To | Call |
|---|---|
| charge a run, or more rounds of it under the same key | `reserve` |
| find whom a charge would not fit, so as to skip them | `over_budget` |
| enter what has happened already, whether it fits or not | `record` |
| give back rounds that never ran, or all of them | `settle` |
| ask | `charge`, `charges_of`, `holds`, `total`, `account` |
| change what a person allows | `set_limit`, `set_public`, `withdraw` |
| keep and find what is known of a model, by the digest of its weights | `remember_model`, `model` |

`fedvox.privacy.accounting.totals` has the rule by which runs add up.
"""
