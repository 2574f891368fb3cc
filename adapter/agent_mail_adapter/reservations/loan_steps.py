"""The operations of `borrowing`, for callers that it depends on itself."""

from agent_mail_adapter.engine.operation import Operation

BORROW = Operation(
    "reserve",
    "reservations.borrowing:BorrowRequest:borrow",
    "write",
    "",
    "",
    afterwards="reservations.notices:tell_of_waiters",
)
PROLONG = Operation("renew", "reservations.borrowing:ProlongRequest:prolong", "write", "", "")
GIVE_BACK = Operation(
    "release", "reservations.borrowing:GiveBackRequest:give_back", "write", "", ""
)
