"""Operations that span reservations and mail."""
