"""Audits of a fitted model against the rows that it assigned."""

from tasks.audit.result import AuditResult

__all__ = ["AuditResult"]
