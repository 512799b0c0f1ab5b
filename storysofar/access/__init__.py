"""Who may use this server: access keys, approved clients and the dashboard's logins."""
